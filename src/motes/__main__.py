from motes.cli.app import main

main()
