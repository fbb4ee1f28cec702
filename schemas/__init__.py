"""The shapes that users and stored data rely on."""
