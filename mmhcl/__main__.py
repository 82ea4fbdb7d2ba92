from mmhcl.cli import main

main()
