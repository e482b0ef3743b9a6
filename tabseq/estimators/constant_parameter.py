"""A parameter that holds a fitted estimator, which scikit-learn would treat as a part to reset and to modify."""

import copy
from typing import Any, ClassVar, Self

from tabseq.errors import InputError
from tabseq.estimators.row_estimator import RowEstimator
from tabseq.persistence.spec import HasSpec


class ConstantParameterEstimator[NetworkType: HasSpec | None](RowEstimator[NetworkType]):
    constant_parameter: ClassVar[str]  # its name

    def __sklearn_clone__(self) -> Self:
        cloned = RowEstimator.__sklearn_clone__(self._copy_without_constant())
        setattr(cloned, self.constant_parameter, getattr(self, self.constant_parameter))
        return cloned

    def _copy_without_constant(self) -> Self:
        estimator = copy.copy(self)
        setattr(estimator, self.constant_parameter, None)
        return estimator

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        params = RowEstimator.get_params(self._copy_without_constant(), deep)
        return params | {self.constant_parameter: getattr(self, self.constant_parameter)}

    def set_params(self, **params: Any) -> Self:
        for name in params:
            if name.startswith(f"{self.constant_parameter}__"):
                raise InputError(
                    f"{name!r} can't be set, as {self.constant_parameter}= is never modified. Pass another estimator."
                )
        return super().set_params(**params)

    def copy_for_worker(self) -> Self:
        return super().copy_for_worker().set_params(**{self.constant_parameter: None})  # it may hold a log
