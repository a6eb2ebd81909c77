"""What a preparation can say about itself."""
