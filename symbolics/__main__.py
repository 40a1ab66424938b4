"""`python -m symbolics`: run someone else's export script with the fixes installed, or repair an ONNX file."""

from ._command import main

if __name__ == "__main__":
    main()
