from calwatch.cli import main

main()
