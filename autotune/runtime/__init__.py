"""What an application uses: `load`, the session and the picker. Nothing here searches."""
