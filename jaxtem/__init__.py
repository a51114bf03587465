from . import designs, learners
from .cate import RobustCATE
from .selector import ModifierSelector
