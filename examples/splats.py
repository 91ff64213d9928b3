"""Project a scene of 3D Gaussians onto a camera's image plane, as a splatting renderer does.

Plain PyTorch: nothing here knows of tunesmith. It was chosen because it gains. Nearly all of its
time goes to batches of 3x3 matrix products, which BLAS libraries handle badly.
"""

import argparse
import statistics
import time

import torch
from torch import nn


class SplatScene(nn.Module):
    def __init__(self, count):
        super().__init__()
        self.centres = nn.Parameter(torch.randn(count, 3))
        self.log_scales = nn.Parameter(torch.randn(count, 3) * 0.3 - 3)
        self.quaternions = nn.Parameter(torch.randn(count, 4))
        self.opacity_logits = nn.Parameter(torch.randn(count))

    def covariances(self):
        w, x, y, z = nn.functional.normalize(self.quaternions, dim=-1).unbind(-1)
        rows = [
            [1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)],
            [2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)],
            [2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)],
        ]
        axes = matrices(rows) * self.log_scales.exp()[:, None]
        return axes @ axes.mT

    def forward(self, rotation, translation, focal):
        """Each Gaussian's centre and covariance in pixels, and its opacity."""
        x, y, depth = (self.centres @ rotation.T + translation).unbind(-1)
        depth = depth.clamp(min=0.2)
        zoom, zero = focal / depth, torch.zeros_like(depth)
        jacobians = matrices([[zoom, zero, -zoom * x / depth], [zero, zoom, -zoom * y / depth]])
        to_image = jacobians @ rotation
        footprints = to_image @ self.covariances() @ to_image.mT
        return torch.stack([zoom * x, zoom * y], -1), footprints, self.opacity_logits.sigmoid()


def matrices(rows):
    return torch.stack([entry for row in rows for entry in row], -1).unflatten(-1, (len(rows), -1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gaussians", type=int, default=200_000)
    parser.add_argument("--frames", type=int, default=100)
    parser.add_argument("--save", help="write the last frame and the time per frame to this file")
    args = parser.parse_args()

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    scene = torch.compile(SplatScene(args.gaussians).to(device))
    rotation = torch.linalg.qr(torch.randn(3, 3)).Q.contiguous().to(device)
    translation = torch.tensor([0.0, 0.0, 8.0], device=device)
    times = []
    with torch.no_grad():
        for _ in range(args.frames):
            started = time.perf_counter()
            frame = scene(rotation, translation, 500.0)
            if device == "cuda":
                torch.cuda.synchronize()
            times.append(time.perf_counter() - started)
    seconds = statistics.median(times)
    print(f"{args.gaussians} Gaussians on {device}: {seconds * 1e3:.3f} ms a frame")
    if args.save:
        torch.save({"frame": frame, "seconds": seconds}, args.save)


if __name__ == "__main__":
    main()
