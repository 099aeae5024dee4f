from slicewise_cli.main import main

main()
