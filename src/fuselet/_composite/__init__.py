"""Operations that have a decomposition into primitives, and may have a kernel of their own."""
