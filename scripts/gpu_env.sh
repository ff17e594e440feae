# Source this to put the NVIDIA libraries that PyTorch uses ahead of the system's, so that netlap and
# its peer run on the same cuDNN and cuBLAS.
wheels=$(python3 -c 'import nvidia; print(nvidia.__path__[0])' 2>/dev/null) &&
  export LD_LIBRARY_PATH=$wheels/cudnn/lib:$wheels/cu13/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
