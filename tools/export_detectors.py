"""Writes the small detectors of tests_integration/importers/detectors/, with seeded, untrained weights.

They are kept as files because what matters is how PyTorch exports their post-processing. This needs torch,
torchvision and onnxscript; the files are from torch 2.14.1.
"""

from pathlib import Path

import onnx
import torch
from torch import nn
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, ssd

FOLDER = Path(__file__).parents[1] / "tests_integration" / "importers" / "detectors"
SIZE, CHANNELS = 32, 8


def backbone():
    layers = nn.Sequential(nn.Conv2d(3, CHANNELS, 8, 8))
    nn.init.normal_(layers[0].weight, 0, 0.08)
    layers.out_channels = CHANNELS
    return layers


class Grid(nn.Module):
    """A head in the manner of YOLO: for each of 16 cells, four corners and the scores of four classes."""

    def __init__(self):
        super().__init__()
        self.features, self.centers = backbone(), torch.cartesian_prod(*[torch.arange(4.0) + 0.5] * 2)

    def cells(self, image):
        numbers = self.features(image).flatten(2)[0].T.sigmoid()
        near, far = self.centers - 3 * numbers[:, :2], self.centers + 3 * numbers[:, 2:4]
        return torch.cat([near, far], 1) * 8, numbers[:, 4:]

    def forward(self, image):
        """The best six, as rows of a box, a score and a class."""
        boxes, by_class = self.cells(image)
        scores, labels = by_class.max(1, keepdim=True)
        rows = torch.cat([boxes, scores, labels.float()], 1)[scores[:, 0] > 0.75]
        return rows[ops.nms(rows[:, :4] + 100 * rows[:, 5:], rows[:, 4], 0.45)[:6]]


class PaddedGrid(Grid):
    def forward(self, image):
        rows = super().forward(image)
        return nn.functional.pad(rows, (0, 0, 0, 6 - rows.shape[0]))[None]


class Whole(nn.Module):
    """One of torchvision's detectors, with heads large enough that its scores differ."""

    def __init__(self, detector):
        super().__init__()
        self.detector = detector
        for name, weights in detector.named_parameters():
            if "backbone" not in name and weights.ndim > 1:
                nn.init.normal_(weights, 0, 0.7 * weights[0].numel() ** -0.5)

    def forward(self, image):
        (found,) = self.detector([image[0]])
        return found["boxes"], found["scores"], found["labels"]


def small_ssd():
    anchors, head = anchor_utils.DefaultBoxGenerator([[2]]), ssd.SSDHead([CHANNELS], [4], 3)
    limits = {"score_thresh": 0.7, "topk_candidates": 6, "detections_per_img": 10}
    return Whole(ssd.SSD(backbone(), anchors, (SIZE, SIZE), 3, head=head, **limits))


def small_faster_rcnn():
    parts = {
        "rpn_anchor_generator": anchor_utils.AnchorGenerator(((8, 16),), ((1.0,),)),
        "box_roi_pool": ops.MultiScaleRoIAlign(["0"], 2, 2),
        "box_head": faster_rcnn.TwoMLPHead(4 * CHANNELS, 8),
        "box_predictor": faster_rcnn.FastRCNNPredictor(8, 3),
    }
    limits = {"rpn_pre_nms_top_n_test": 20, "rpn_post_nms_top_n_test": 8, "box_score_thresh": 0.35}
    return Whole(detection.FasterRCNN(backbone(), min_size=SIZE, max_size=SIZE, **parts, **limits))


def without_provenance(graph):
    """Exporters note the source line and the path of each node."""
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    for attribute in (each for node in graph.node for each in node.attribute if each.HasField("g")):
        without_provenance(attribute.g)


def main():
    exports = {"grid": Grid, "padded_grid": PaddedGrid, "ssd": small_ssd, "faster_rcnn": small_faster_rcnn}
    for name, make in exports.items():
        torch.manual_seed(0)
        path, image = FOLDER / f"{name}.onnx", torch.randn(1, 3, SIZE, SIZE)
        options = {"dynamo": True, "external_data": False} if make is PaddedGrid else {"dynamo": False}
        torch.onnx.export(make().eval(), (image,), path, input_names=["image"], **options)
        model = onnx.load(path)
        without_provenance(model.graph)
        onnx.save(model, path)


if __name__ == "__main__":
    main()
