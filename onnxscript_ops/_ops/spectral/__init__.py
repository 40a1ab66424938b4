"""QR, singular values and the eigenvalues of symmetric matrices, with what follows from them."""
