"""Takes fusion nodes and extern calls, and gives a graph of tasks, each of which is one kernel."""
