"""`python -m lipnode` is the `lipnode` command."""

from lipnode.cli.main import main

if __name__ == "__main__":
    main()
