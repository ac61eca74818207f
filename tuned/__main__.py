from tuned.cli import main

main()
