"""The `tsindex` command. Its modules import only click at the top, so that `--help` is quick."""
