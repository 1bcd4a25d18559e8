"""What every layer uses: errors, folders, claims on outputs, memory, threads and progress."""
