"""The peer: a frozen X-CLIP in float32 under a logistic regression, as a user would write it without actionfuse.

python benchmarks/peer.py LABELS.csv FEATURES.npy     prints the test accuracy, and keeps the features
"""

import csv
import sys
from pathlib import Path

import av
import cv2
import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

FRAMES, SIDE = 8, 224


def accuracy(features: np.ndarray, labels: np.ndarray, train: np.ndarray, test: np.ndarray) -> float:
    scaler = StandardScaler().fit(features[train])
    model = LogisticRegression(C=0.01, max_iter=500).fit(scaler.transform(features[train]), labels[train])
    return model.score(scaler.transform(features[test]), labels[test])


def squares(path: Path) -> np.ndarray:
    with av.open(str(path)) as container:
        decoded = list(container.decode(video=0))
    images = [decoded[(2 * n + 1) * len(decoded) // (2 * FRAMES)].to_ndarray(format="rgb24") for n in range(FRAMES)]
    short = min(images[0].shape[:2])
    y, x = ((side - short) // 2 for side in images[0].shape[:2])
    return np.stack(
        [cv2.resize(a[y : y + short, x : x + short], (SIDE, SIDE), interpolation=cv2.INTER_AREA) for a in images]
    )


def main(table: Path, target: Path) -> None:
    import torch
    from transformers import XCLIPModel

    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    model, embedded = XCLIPModel.from_pretrained("microsoft/xclip-base-patch32").eval(), []
    for row in rows:
        pixels = (squares(table.parent / row["path"]) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        with torch.inference_mode():
            clip = torch.from_numpy(pixels).float().permute(0, 3, 1, 2)[None]
            embedded.append(model.get_video_features(clip).pooler_output[0].numpy())
    np.save(target, embedded)
    test = np.array([row["split"] == "test" for row in rows])
    print(accuracy(np.array(embedded), np.array([row["label"] for row in rows]), ~test, test))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
