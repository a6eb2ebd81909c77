"""The operations of a program. Each has its shape rule, its value and its derivative in one place."""
