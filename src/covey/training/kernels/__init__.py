"""What compiled code is written with: SIMD vectors, their arithmetic, and compiling."""
