import hashlib
import json

from differential import Cases
from libraries.seeded import seed_weights, seeded_input

cases = Cases()

MODELS = ["alexnet", "inceptionv3", "squeezenet1.0", "squeezenet1.1"]
MODELS += [f"densenet{depth}" for depth in (121, 161, 169, 201)]
MODELS += [f"mobilenet{version}{width}" for version in ("", "v2_") for width in (0.25, 0.5, 0.75, 1.0)]
MODELS += [f"resnet{depth}_v{version}" for version in (1, 2) for depth in (18, 34, 50, 101, 152)]
MODELS += [f"vgg{depth}{ending}" for ending in ("", "_bn") for depth in (11, 13, 16, 19)]


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:12]


def blocks_of(net):
    yield net
    for child in net._children.values():
        yield from blocks_of(child)


def layout(net):
    parameters = net.collect_params().values()
    initializers = [p.init.dumps() if hasattr(p.init, "dumps") else p.init for p in parameters]
    return {
        "name": net.name,
        "count": len(parameters),
        "names": digest([p.name for p in parameters]),
        "shapes": digest([p.shape for p in parameters]),
        "training": digest([initializers, [p.grad_req for p in parameters]]),
        "saved names": digest([(path, p.name) for path, p in net._collect_params_with_prefix().items()]),
        "prefixes": digest([block.prefix for block in blocks_of(net)]),
        "printed": digest(repr(net)),
    }


def build(mx, subject, *args, **kwargs):
    thing = mx.gluon.model_zoo.vision
    for part in subject.split("."):
        thing = getattr(thing, part)
    if subject.startswith("ResNet"):
        args = (getattr(mx.gluon.model_zoo.vision, args[0]), *args[1:])
    with mx.name.NameManager():
        return thing(*args, **kwargs)


def call(subject, *args, **kwargs):
    return {"subject": subject, "args": args, **kwargs}


@cases.each(name=[*MODELS, "ResNet18_V1", "resnet19_v1"])
def get_model(mx, random, name):
    return layout(build(mx, "get_model", name))


@cases.each(
    call("alexnet", classes=7, prefix="a_"),
    call("vgg11_bn", batch_norm=False, classes=3),
    call("resnet18_v2", thumbnail=True, prefix=""),
    call("get_mobilenet", 0.3),
    call("get_mobilenet_v2", 0.3),
    call("get_mobilenet_v2", 1.4),
    call("get_vgg", 13, batch_norm=True),
    call("get_resnet", 2, 34, classes=2),
    call("inception.make_aux", 10),
    call("DenseNet", 5, 3, [2, 1, 3], bn_size=2, dropout=0.1),
    call("ResNetV1", "BottleneckV1", [1, 0, 2], [8, 8, 8, 16], thumbnail=True),
    call("BasicBlockV1", 8, 2, True, 4),
    call("BottleneckV2", 8, 2, True, 4),
    call("get_resnet", 3, 18),
    call("get_resnet", 1, 19),
    call("get_vgg", 12),
    call("densenet.get_densenet", 12),
    call("get_mobilenet", 0.3, pretrained=True),
    call("SqueezeNet", "1.2"),
    call("VGG", [1], [4, 8]),
    call("ResNetV2", "BasicBlockV2", [1], [4]),
    call("alexnet", width=2),
)
def arguments(mx, random, subject, args, **kwargs):
    return layout(build(mx, subject, *args, **kwargs))


@cases.each(
    call("AlexNet", 10, size=67),
    call("VGG", [1, 2], [4, 6], 10, size=8),
    call("VGG", [1, 2], [4, 6], 10, True, size=8),
    call("DenseNet", 8, 4, [2, 3], classes=10, size=56),
    call("Inception3", 10, size=299),
    call("MobileNet", 0.25, 10, size=64),
    call("MobileNetV2", 0.25, 10, size=64),
    call("SqueezeNet", "1.0", 10, size=224),
    call("SqueezeNet", "1.1", 10, size=224),
    call("resnet18_v1", classes=10, size=40),
    call("resnet18_v2", classes=10, size=40),
    call("ResNetV1", "BottleneckV1", [2, 2], [4, 8, 16], 10, size=40),
    call("ResNetV2", "BottleneckV2", [2, 2], [4, 8, 16], 10, True, size=12),
    looseness=10,  # rounding adds up over the layers
)
def outputs(mx, random, subject, args, size, **kwargs):
    net, image = build(mx, subject, *args, **kwargs), seeded_input(mx, (1, 3, size, size))
    plain = seed_weights(mx, net, image, gain=1.4)(image)
    net.hybridize()
    return plain, net(image), layout(net)


@cases.each(
    *(call(f"{kind}V{version}", 8, 1) for kind in ("BasicBlock", "Bottleneck") for version in (1, 2)),
    *(call(f"{kind}V{version}", 12, 2, True) for kind in ("BasicBlock", "Bottleneck") for version in (1, 2)),
    call("mobilenet.LinearBottleneck", 8, 8, 2, 1),
    call("mobilenet.LinearBottleneck", 8, 8, 2, 2),
    call("mobilenet.RELU6"),
    looseness=10,
)
def training(mx, random, subject, args):
    block, x = build(mx, subject, *args), 4 * seeded_input(mx, (2, 8, 3, 3))
    seed_weights(mx, block, x)
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward(seeded_input(mx, y.shape))
    return y, x.grad, sorted(block(mx.sym.var("x")).get_internals().list_outputs())
