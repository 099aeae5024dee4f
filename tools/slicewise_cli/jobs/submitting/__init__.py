"""From flags, job files and standard input to drafts of requests, and from those to the bus."""
