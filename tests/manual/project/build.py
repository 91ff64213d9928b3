import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x + 1


quick = {"aot_inductor.compile_wrapper_opt_level": "O0", "aot_inductor.precompile_headers": False}
program = torch.export.export(Model(), (torch.randn(64),))
torch._inductor.aoti_compile_and_package(program, package_path="model.pt2", inductor_configs=quick)
