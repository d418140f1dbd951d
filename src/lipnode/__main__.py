"""`python -m lipnode` is the `lipnode` command."""

from lipnode.cli.main import main

main()
