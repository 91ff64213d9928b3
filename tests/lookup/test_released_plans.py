"""Plans hold site keys and rules' fingerprints. A change to either orphans what users stored."""

import torch

import tunesmith
from tests.support import capture, generated_code, publish
from tunesmith.rules.registry import registered

RELEASED = {
    "adaptive_window_maxima": "b094d134b9cc",
    "block_maxima": "e3555780f8b1",
    "blocked_batch_norm": "0252a33a3d69",
    "blocked_batch_norm_backward": "8b4e4afdfe1e",
    "blocked_cumprod": "38bea33be902",
    "blocked_cumsum": "ae02685b78e4",
    "blocked_group_norm": "60a3aa25cc80",
    "blocked_group_norm_backward": "8e35c9b105a9",
    "blocked_layer_norm": "ddb2fdefbe43",
    "blocked_layer_norm_backward": "845e85c6400f",
    "blocked_logcumsumexp": "f74883474faa",
    "blocked_running_batch_norm": "743aacc61c67",
    "blocked_std": "431e3ca14e43",
    "blocked_std_mean": "4e50ced6053a",
    "blocked_var": "78eabd742835",
    "blocked_var_mean": "9840d19e6f08",
    "broadcast_distance": "11da8eba1265",
    "broadcast_distance_backward": "4e4daa89438a",
    "broadcast_largest_gap": "72ca68b55467",
    "broadcast_nearest": "143e33a13935",
    "cpp_product": "a29a61d0c4d7",
    "cublaslt_gelu": "63477e4709b6",
    "cublaslt_relu": "2b22d3a94382",
    "cudnn_fused": "809aa56f3c1e",
    "depthwise_strips": "9e1a6cad2835",
    "direct_cubic": "55ef6e07ac21",
    "direct_linear": "623dfe8ded22",
    "embedding_row_sums": "ec2e1341cc6e",
    "exponential_gelu": "aab406a5cb3b",
    "exponential_gelu_gradient": "37d1e73188ec",
    "exponential_tanh": "e4496efeb7f5",
    "float32_convolution": "13804c76a887",
    "float32_convolution_gradients": "6058f4a85141",
    "float32_product": "50da978ae85b",
    "gathered_adaptive_gradient": "4c148e3c17e5",
    "gathered_adaptive_max_gradient": "00e955172971",
    "gathered_average_gradient": "576fa106c403",
    "gathered_cubic_gradient": "0f407081ea64",
    "gathered_fold": "861c324cc88a",
    "gathered_linear_gradient": "3451c0aed586",
    "gathered_masked_scatter": "62dd4af6e19b",
    "gathered_max_gradient": "19e929695b4d",
    "gathered_nearest_exact_gradient": "d6e816f78ad4",
    "gathered_nearest_gradient": "81a845d91a0f",
    "gathered_unfold_gradient": "847c55c667c0",
    "grouped_multiply_adds": "3f8868e70b22",
    "index_add_row_sums": "0d0f4dd9cde0",
    "index_put_row_sums": "2c1b5af745fa",
    "joined_padding": "d4a17531c2da",
    "library_gelu": "911dd6018ba6",
    "multiply_and_sum": "6136f2d2bdbf",
    "multiply_and_sum_with_bias": "845250750d5b",
    "padded_product": "052312094830",
    "patch_product": "43324ed91a1e",
    "patch_product_gradients": "1c75875fea67",
    "placed_bias": "2f127651e6b6",
    "regrouped_grid_sample": "993ad1ef95e7",
    "relaid_convolution": "8b94ce96e2fb",
    "relaid_convolution_gradients": "81b2bb2e33a8",
    "relaid_operand": "ec1dfb091e69",
    "repeated_maximum": "2994c1f67a92",
    "reroute_cpu_attention": "789ded1df346",
    "reroute_cpu_attention_backward": "eec5fbb7e2d3",
    "reroute_cudnn_attention": "b4b6a9684170",
    "reroute_cudnn_attention_backward": "b67049624c38",
    "reroute_efficient_attention": "375c0dce8402",
    "reroute_efficient_attention_backward": "75f13e723c92",
    "reroute_flash_attention": "63b3fbd62f6d",
    "reroute_flash_attention_backward": "8d33cebc0b3d",
    "rolled": "ff8540dfb120",
    "sampled_pixels": "7248317e20cc",
    "scale_and_shift": "1dfb44d6b1e6",
    "scatter_add_row_sums": "764b38d13cfe",
    "scattered_index_reduce": "fc0c299b8b6c",
    "shifted_gradients": "2c59e009b8cb",
    "shifted_multiply_adds": "227e9d75c253",
    "split_depth": "be83722752ad",
    "streamed_weights": "c918fdf43057",
    "summed_adaptive_windows": "0371b82bf469",
    "summed_bias_gradient": "3dc656bffccf",
    "summed_blocks": "9ec3b3f529e3",
    "summed_windows": "db247e3fe928",
    "swapped_operands": "dbf5d9b46cf9",
    "through_cublas": "c76236a08a97",
    "through_cublaslt": "e86c41541a66",
    "triton_convolution": "3b0ec0a68b98",
    "triton_pointwise_convolution": "ddbb32228d18",
    "triton_product": "f6216e53fe7d",
    "two_stage_argmax": "80b60f2a9fbb",
    "two_stage_argmin": "f04bac3d1373",
    "two_stage_log_softmax": "c91504e999a6",
    "two_stage_log_softmax_backward": "e83134e9faff",
    "two_stage_logsumexp": "6509c5b8a1d6",
    "two_stage_max": "fba9c7d2a7d4",
    "two_stage_min": "05d3a96baff2",
    "two_stage_softmax": "38f78744e063",
    "two_stage_softmax_backward": "3e6d413451b0",
    "two_stage_sum": "cda1fbbb5d6a",
    "window_maxima": "01dfc986ca1c",
}


def test_released_rules_keep_their_fingerprints():
    versions = {rule.name: rule.version for rule in registered().values()}
    assert {name: versions[name] for name in RELEASED} == RELEASED


def test_a_plan_of_the_first_release_still_applies(db):
    def model(a):
        return a @ a

    a = torch.randn(8, 4, 4)
    choice = {"name": "multiply_and_sum", "params": {}, "version": RELEASED["multiply_and_sum"]}
    publish(db, capture(model, a), {"aten.bmm.default/f31b35152bc6af95c2fed8426c466402": choice})
    tunesmith.enable(db)
    assert "extern_kernels.bmm(" not in generated_code(model, a)[1]
