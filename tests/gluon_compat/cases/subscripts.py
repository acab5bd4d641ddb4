import numpy as np

from differential import Cases, head_gradients, normal

cases = Cases()

# As text, since the keys may hold arrays of either library. Negative indices beside arrays are in
# test_ndarray.py: MXNet writes out of bounds for them.
BASIC = """
    1; -2; np.int64(1); 2; -3; :; 1:; :-1; -9:9; 1:1; 5:7; ::2; ::-1; 1:0:-1; ::0; ...; None; ()
    0,1; 1,2,3; -1,-1,-1; 0,3; 0,0,0,0; :,1; :,1:3; 1,1:; :,:,::2; :,::-1,3:0:-2; ...,1; 0,...,None; ...,...
    None,1,None,::-1; :,None; 1,2,3,None; 1:2,1:2,1:3; 1.0; 'a'; 0,1.0; 0.0:1.0
"""
ADVANCED = """
    [1,0]; [[0,1]],; [[0],[1]],[[0,2]]; [1,0],[2,1]; [1,0],:,[3,0]; 0,:,[1,2]; :,0,[1,2]; :,[2,0],[1,3]
    ...,[3,0]; [0],None,[1]; :,[0],None,[1]; [1],::-1,1:; None,[1]; (0,1),(1,2); range(2); 1,2,[3]; [0.5,1.7]
    np.array([1,0]); :,np.array([[2],[0]],'int32'); nd.array([1,0]); :,nd.array([2,0],dtype='int64')
    nd.array([1]),nd.array([2,0]),3; [0,1],[0,1,2]
"""


def keys(text):
    return [key.strip() for line in text.strip().splitlines() for key in line.split(";")]


def parse(mx, key):
    return eval(f"np.s_[{key}]", {"np": np, "nd": mx.nd})


@cases.each(key=keys(BASIC) + keys(ADVANCED) + ["[1,1,0]", "[2]", ":,[-4]", "nd.array([5])"])
def NDArray__get(mx, random, key):
    source = normal(2, 3, 4).make(mx, random)
    plain = source[parse(mx, key)]
    answer = [plain.asnumpy()]
    source.attach_grad()
    with mx.autograd.record():
        recorded = source[parse(mx, key)]
    if plain.size and recorded is not source:
        recorded.backward(*head_gradients(mx, random, [recorded]))
        plain[:] = 0
        answer += [source.grad, int((source.asnumpy() == 0).sum())]  # the count shows a view
    return answer


@cases.each(key=keys(BASIC) + keys(ADVANCED), value=["number", "array", "numpy"])
def NDArray__set(mx, random, key, value):
    target = mx.nd.zeros((2, 3, 4))
    shape = target[parse(mx, key)].shape
    values = np.arange(1, 1 + np.prod(shape)).reshape(shape)
    target[parse(mx, key)] = {"number": 7, "array": mx.nd.array(values), "numpy": values[:1]}[value]
    return target


@cases.each(
    key=[":", "0", ":,0", "[1],"],
    value=[
        "[1,2,3]",
        "[7]",
        "nd.ones(2)",
        "nd.ones((1,1,3))",
        "nd.ones(3,dtype='int32')",
        "np.float64(2.5)",
        "'a'",
    ],
)
def NDArray__set_values(mx, random, key, value):
    target = mx.nd.zeros((2, 3))
    target[parse(mx, key)] = parse(mx, value)
    return target


@cases.each(dtype=["float16", "float64", "uint8", "int32", "int64"], value=[2.7, -1, True])
def NDArray__set_dtypes(mx, random, dtype, value):
    target = mx.nd.zeros((2, 3), dtype=dtype)
    target[0] = value
    target[1, ::2] = value
    return target


@cases.each(key=[":", "0", "0,1", ":,1", "[0]"], recorded=["variable", "result"])
def NDArray__set_while_recording(mx, random, key, recorded):
    variable = mx.nd.ones((2, 3))
    variable.attach_grad()
    with mx.autograd.record():
        (variable if recorded == "variable" else variable * 2)[parse(mx, key)] = 0
