import numpy as np

from differential import Cases, Input, given, integers, normal, uniform

cases = Cases()


def corners(random, *shape):
    low = random.uniform(0, 0.5, (*shape, 2))
    return np.concatenate([low, low + random.uniform(0.2, 0.5, (*shape, 2))], -1)


def boxes(*shape):
    return Input(f"boxes{shape}", lambda random: corners(random, *shape))


def detections(*shape):
    """Class, score and corners. Scores repeat."""

    def draw(random):
        classes, scores = random.randint(-1, 3, (*shape, 1)), random.randint(-1, 9, (*shape, 1)) / 8
        return np.concatenate([classes, scores, corners(random, *shape)], -1)

    return Input(f"detections{shape}", draw)


for attributes in (
    {},
    {"overlap_thresh": 0.2},
    {"overlap_thresh": 0.2, "id_index": 0},
    {"overlap_thresh": 0.2, "id_index": 0, "force_suppress": True},
    {"id_index": 0, "background_id": 1},
    {"background_id": 1},
    {"valid_thresh": 0.5},
    {"valid_thresh": -1},
    {"topk": 4},
    {"topk": 40},
    {"topk": 0, "grad": False},
    {"valid_thresh": 2},
    {"in_format": "center"},
    {"out_format": "center"},
    {"in_format": "center", "out_format": "center"},
    {"coord_start": 3},
    {"score_index": 2},
    {"id_index": 1},
):
    cases.operator("contrib.box_nms", detections(2, 12), **attributes)
cases.operator("contrib.box_nms", detections(9).astype("float64"))
cases.operator("contrib.box_non_maximum_suppression", detections(2, 2, 5))
cases.operator("contrib.box_nms", uniform(-0.2, 1, 12, 5), coord_start=0, score_index=4, out_format="center")
cases.operator("contrib.box_nms", normal(6))


@cases.each(id_index=[-1, 0], topk=[-1, 700])
def box_nms__many(mx, random, id_index, topk):
    rows = np.concatenate([random.randint(0, 3, (1500, 1)), random.rand(1500, 1), corners(random, 1500)], 1)
    scores = mx.nd.contrib.box_nms(mx.nd.array(rows), overlap_thresh=0.6, id_index=id_index, topk=topk)[:, 1]
    return scores[:400]


for box_format in ("corner", "center"):
    cases.operator("contrib.box_iou", boxes(2, 3), boxes(4), format=box_format)
    cases.operator("contrib.box_iou", normal(6, 4), normal(6, 4), format=box_format, grad=False)
    cases.operator("contrib.box_decode", normal(2, 3, 4), boxes(1, 3), format=box_format)
cases.operator("contrib.box_iou", given([[0, 0, 0, 0]]), given([[0, 0, 0, 0]]), grad=False)
cases.operator("contrib.box_iou", normal(2, 3), boxes(2))
cases.operator(
    "contrib.box_decode", normal(2, 3, 4), boxes(1, 3), std0=0.1, std1=0.2, std2=2, std3=3, clip=0.5
)
cases.operator("contrib.box_decode", normal(2, 3, 4), boxes(1, 3), std2=2, std3=3, clip=2.5)
cases.operator("contrib.box_decode", normal(2, 3, 4), boxes(1, 2))
cases.operator(
    "contrib.box_encode",
    *(integers(-1, 2, 2, 5), integers(0, 3, 2, 5), boxes(2, 5), boxes(2, 3), normal(4), uniform(0.1, 1, 4)),
)
for scores in (uniform(0, 1, 5, 3), uniform(0, 1, 2, 4, 6), integers(0, 3, 2, 2, 4, 4)):
    for attributes in ({}, {"is_ascend": True}, {"topk": 1}, {"topk": 2}):
        cases.operator("contrib.bipartite_matching", scores, threshold=0.4, **attributes)
cases.operator("contrib.bipartite_matching", normal(3), threshold=0)

for attributes in (
    {},
    {"sizes": (0.5, 0.25), "ratios": (1, 2, 0.5)},
    {"sizes": (0.9, 0.3), "ratios": (2, 1), "clip": True},
    {"steps": (0.2, 0.1), "offsets": (0.1, 0.7)},
    {"offsets": (2, 0)},
    {"steps": (0.1,)},
):
    cases.operator("contrib.MultiBoxPrior", normal(1, 1, 2, 3), **attributes)
cases.operator("contrib.MultiBoxPrior", normal(2, 3))


def draw_labels(random):
    labels = np.concatenate([random.randint(0, 2, (3, 3, 1)), corners(random, 3, 3)], -1)
    labels[1, 1:] = labels[2] = -1
    return labels


for attributes in (
    {},
    {"overlap_threshold": 0.3, "variances": (1, 2, 3, 4)},
    {"overlap_threshold": 0},
    {"negative_mining_ratio": 1.5},
    {"negative_mining_ratio": 1, "negative_mining_thresh": 0.3, "ignore_label": -2},
):
    cases.operator(
        "contrib.MultiBoxTarget", boxes(1, 14), Input("labels", draw_labels), normal(3, 3, 14), **attributes
    )
cases.operator("contrib.MultiBoxTarget", boxes(1, 14), Input("labels", draw_labels), normal(3, 3, 9))
for attributes in (
    {},
    {"threshold": 0.6},
    {"nms_threshold": 0.2, "clip": False},
    {"nms_threshold": 0.2, "force_suppress": True},
    {"nms_threshold": 0, "threshold": 0.6},
    {"nms_topk": 4, "threshold": 0.5},
    {"variances": (0.2, 0.3, 0.4, 0.5)},
):
    cases.operator(
        "contrib.MultiBoxDetection", uniform(0, 1, 2, 3, 10), normal(2, 40), boxes(1, 10), **attributes
    )
cases.operator("contrib.MultiBoxDetection", uniform(0, 1, 2, 3, 10), normal(2, 36), boxes(1, 10))

rois = given(
    [[0, 1, 1, 9, 7], [1, 0.4, 2.5, 5.2, 11], [1, -6, -3, 4, 30], [0, 3, 3, 3, 3], [0, 30, 30, 40, 40]]
)
for size in ((2, 2), (3, 1)):
    for scale in (1, 0.5):
        cases.operator("ROIPooling", normal(2, 2, 5, 6), rois, pooled_size=size, spatial_scale=scale)
        cases.operator("contrib.ROIAlign", normal(2, 2, 5, 6), rois, pooled_size=size, spatial_scale=scale)
for attributes in ({"sample_ratio": 2}, {"position_sensitive": True}):
    cases.operator(
        "contrib.ROIAlign", normal(2, 4, 4, 5), rois, pooled_size=(1, 2), spatial_scale=0.5, **attributes
    )
wide = given([[0, 1, 1, 9, 7], [1, 0.4, 2.5, 1.2, 11], [1, -6, -3, 4, 30]])
cases.operator(
    "contrib.ROIAlign", normal(2, 2, 4, 5), wide, pooled_size=(2, 2), spatial_scale=0.5, aligned=True
)
for name in ("ROIPooling", "contrib.ROIAlign"):
    settings = {"pooled_size": (2, 2), "spatial_scale": 0.5}
    cases.operator(name, normal(2, 1, 5, 6).astype("float64"), rois.astype("float64"), **settings)
    cases.operator(name, normal(1, 1, 4, 4), normal(2, 4), **settings)
    cases.operator(name, normal(2, 1, 4, 4), rois, pooled_size=(2, 2), spatial_scale=2)
cases.operator("ROIPooling", normal(1, 1, 4, 4), given([[-1, 0, 0, 4, 4], [0, 0, 0, 4, 4]]), **settings)
for attributes in ({"pooled_size": 2}, {"pooled_size": 3, "group_size": 2}):
    cases.operator(
        "contrib.PSROIPooling", normal(2, 8, 4, 5), rois, spatial_scale=0.5, output_dim=2, **attributes
    )
turned = given([[0, 4, 3, 5, 4, 30], [1, 2.5, 6, 9, 1.5, -100], [1, 11, 0, 6, 7, 0], [0, 3, 3, 0, 0, 45]])
for attributes in ({"spatial_scale": 1}, {"spatial_scale": 0.5, "sampling_ratio": 2}):
    cases.operator(
        "contrib.RROIAlign", normal(2, 2, 5, 6), turned, pooled_size=(2, 3), grad=False, **attributes
    )
cases.operator("contrib.RROIAlign", normal(2, 2, 5, 6), rois, pooled_size=(2, 3), spatial_scale=1, grad=False)
shifted = {"spatial_scale": 0.5, "output_dim": 2, "group_size": 2, "pooled_size": 3, "trans_std": 0.1}
for inputs, attributes in (
    ([normal(5, 2, 3, 3)], {}),
    ([normal(5, 4, 2, 2)], {"part_size": 2, "sample_per_part": 3}),
    ([], {"no_trans": True, "sample_per_part": 2}),
):
    cases.operator(
        "contrib.DeformablePSROIPooling", normal(2, 8, 4, 5), rois, *inputs, **shifted | attributes
    )


def proposal(name, images, **attributes):
    settings = {"scales": (1, 2), "ratios": (0.5, 2), "feature_stride": 8, "rpn_min_size": 2}
    settings |= {"rpn_pre_nms_top_n": 20, "rpn_post_nms_top_n": 8, "grad": False}
    inputs = uniform(0, 1, images, 8, 4, 5), uniform(-0.4, 0.4, images, 16, 4, 5)
    cases.operator(name, *inputs, given([[32, 40, 1], [25, 33, 2]][:images]), **settings | attributes)


for name, images in (("contrib.Proposal", 1), ("contrib.MultiProposal", 2)):
    proposal(name, images)
    proposal(name, images, output_score=True, threshold=0.05)
    proposal(name, images, iou_loss=True, rpn_min_size=4)
    proposal(name, images, scales=(1, 2, 3))
proposal("contrib.Proposal", 2)
