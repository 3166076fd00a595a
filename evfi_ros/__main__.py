from evfi_ros.cli.main import main

main()
