"""The `tsindex` command. Its modules import heavy libraries only inside commands, so that `--help` is quick."""
