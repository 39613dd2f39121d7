"""HDR frames (BT.2100) as an ordinary copy would show them, so that both get the same label."""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # FFmpeg's transfer characteristics
REFERENCE_WHITE_NITS = 203
BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])
BT2020_LUMA = np.array([[0.2627, 0.6780, 0.0593]])
BT2020_TO_LMS = np.array([[1688, 2146, 262], [683, 2951, 462], [99, 309, 3688]]) / 4096
LMS_TO_ICTCP = {
    PQ: np.array([[2048, 2048, 0], [6610, -13613, 7003], [17933, -17390, -543]]) / 4096,
    HLG: np.array([[2048, 2048, 0], [3625, -7465, 3840], [9500, -9212, -288]]) / 4096,
}


def to_standard_range(signal: np.ndarray, transfer: int) -> np.ndarray:
    """uint16 (H, W, 3) BT.2020 signal -> uint8 BT.709. Light above reference white is clipped."""
    light = _light_table(transfer)[signal]
    if transfer == HLG:  # scene light to the light of a 1,000-nit display
        light *= 1000 * cv2.transform(light, BT2020_LUMA)[..., None] ** 0.2
    relative = cv2.transform(light, BT2020_TO_BT709 / REFERENCE_WHITE_NITS).clip(0, 1)
    return cv2.convertScaleAbs(cv2.pow(relative, 1 / 2.4), alpha=255)


def from_ictcp(ictcp: np.ndarray, transfer: int) -> np.ndarray:
    """float32 (H, W, 3) ICtCp -> BT.2020 signal from 0 to 1. ICtCp is defined for HLG and PQ only."""
    transfer = HLG if transfer == HLG else PQ
    table = _light_table(transfer)
    cones = cv2.transform(ictcp, np.linalg.inv(LMS_TO_ICTCP[transfer])).clip(0, 1)
    light = cv2.transform(table[(cones * 65535).round().astype(np.uint16)], np.linalg.inv(BT2020_TO_LMS))
    return np.searchsorted(table, light) / 65535


@cache
def _light_table(transfer: int) -> np.ndarray:
    signal = np.linspace(0, 1, 2**16)
    if transfer == HLG:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    else:
        power = signal ** (1 / 78.84375)
        light = 10_000 * ((power - 0.8359375).clip(0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    return light.astype(np.float32)
