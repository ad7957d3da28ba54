"""What setup and every version of the grader share. `Failed` blames the work; any other exception leaves no verdict."""
