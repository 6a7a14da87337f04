"""From users' files and public corpora to checked, tokenised prompts."""
