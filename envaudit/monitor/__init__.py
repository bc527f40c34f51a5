"""What a sandbox's events and its guest's messages mean. Start at `task.run_task`."""
