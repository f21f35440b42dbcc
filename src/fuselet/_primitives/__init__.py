"""The basic operations of the IR. Each is a class with its type, NumPy, jvp and vmap rules.

Short functions such as `add` and `reshape` apply them. Primitives promote nothing: operands must
agree in dtype, and a Python number takes the other operand's. `fuselet.numpy` promotes first.
"""
