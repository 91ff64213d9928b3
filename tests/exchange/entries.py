def entry(rows=16, **more):
    blocks = {"BLOCK_SIZE_M": rows, "BLOCK_SIZE_N": 64, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}
    return {**blocks, "num_warps": 4, "num_stages": 3, **more}
