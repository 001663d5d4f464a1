"""The SQS intake: requests from a FIFO queue, shares from S3, and results to a FIFO topic."""
