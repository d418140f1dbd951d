"""Commands and terminal views. Each imports what it needs when it runs, so help is instant."""
