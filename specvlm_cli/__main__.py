from specvlm_cli.cli.app import main

main()
