"""One batch: from queued jobs to answers and the records to commit."""
