"""The CPU's fast path: convolution and BatchNorm with one image in each lane of a vector register.

torch's CPU kernels vectorise over channels, and these models have too few. Vectorised over images instead, a kernel
reads like scalar code, fills every register at any width and stride, and skips the padding's zeros.
"""
