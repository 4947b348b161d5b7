from kubette.cli import main

main()
