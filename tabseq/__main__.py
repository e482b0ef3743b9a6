from tabseq.cli import main

main()
