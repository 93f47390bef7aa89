from hostfit.cli import main

main()
