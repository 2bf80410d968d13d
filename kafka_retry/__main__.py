from kafka_retry.cli import main

main()
