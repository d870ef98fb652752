"""`tosa_core.accuracy`: how far a quantised model is from its float version, and which layer loses it.

`pairing` finds each layer's float tensor and scale on the first sample, and `reconciling` makes the scales agree.
`measuring` then adds up sums over all samples, `sensitivity` tries the layers' errors on the outputs, and `diagnosis`
says which layers are at fault and why they lose.
"""
