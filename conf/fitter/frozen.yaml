# Leave the representation as it is, such as a pretrained encoder, and fit only the heads.
_target_: mtrl.fitters.Frozen
ridge: auto  # λ on the summed loss, or auto to shrink the tasks toward their mean
