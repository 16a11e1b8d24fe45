"""Operations that machines spell as instructions, with their portable definitions."""
