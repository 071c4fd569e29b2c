from tsindex.cli.main import main

main()
