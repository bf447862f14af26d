"""What both packages share: errors, files, threads, progress, the command line and HTML."""
