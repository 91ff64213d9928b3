"""Recording what a program compiles."""
