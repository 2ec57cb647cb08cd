from slr.cli.main import main

main()
