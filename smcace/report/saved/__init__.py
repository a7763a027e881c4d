"""What reads the analyses that only saved files hold, in the words that they had."""
