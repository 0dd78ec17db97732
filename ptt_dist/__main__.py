from ptt_dist.cli.main import main

main()
