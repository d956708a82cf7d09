#include "compiler/worker/validate/reference/folds.hpp"
#include "compiler/worker/validate/reference/windows.hpp"

namespace kernmill::worker {
namespace {

class PoolEvaluator : public Evaluator {
 public:
  PoolEvaluator(const primitive::Pool& op, const NodeContext& context)
      : Evaluator(context.node),
        op_(op),
        x_(context.operand(0)),
        first_pixel_(ImageAxes(op.layout, op.window.size()).first_pixel),
        terms_(static_cast<double>(context.structure.terms_of(context.node))),
        is_repetitive_(context.is_repetitive) {}

 private:
  Interval compute(const Shape& point) const override {
    if (op_.kind == primitive::Pool::Kind::max) return fold_window(point, Extremum(Op::max, type())).result();
    return fold_window(point, Sum(type())).result(is_repetitive_);
  }

  template <class Fold>
  Fold fold_window(const Shape& point, Fold fold) const {
    // The part of the window that lies in the image.
    const size_t dimensions = op_.window.size();
    Shape corner = point;
    Shape counts(dimensions);
    for (size_t i = 0, axis = first_pixel_; i < dimensions; ++i, ++axis) {
      const WindowAxis& along = op_.window[i];
      const Overlap taps(pixel_of(along, point[axis], 0), along.dilation, along.kernel, x_.shape()[axis]);
      if (taps.count() == 0) return fold;
      corner[axis] = pixel_of(along, point[axis], taps.first);
      counts[i] = taps.count();
    }
    Shape pixel = corner;
    Shape tap(dimensions, 0);
    do {
      for (size_t i = 0, axis = first_pixel_; i < dimensions; ++i, ++axis)
        pixel[axis] = corner[axis] + tap[i] * op_.window[i].dilation;
      Cursor cursor({x_, pixel, first_pixel_ + dimensions - 1, op_.window.back().dilation});
      for (int64_t i = 0; i < counts.back(); ++i) fold.add(cursor.next());
    } while (advance(tap, counts, 0, dimensions - 1));
    return fold;
  }

  double work_of(const Request& request, Demand& demand) const override {
    return x_.work_of_walk({request.elements * terms_, kAllAxes}, demand);
  }

  const primitive::Pool& op_;
  const Evaluator& x_;
  size_t first_pixel_;
  double terms_;
  bool is_repetitive_;
};

}  // namespace

std::unique_ptr<Evaluator> make_evaluator(const primitive::Pool& op, const NodeContext& context) {
  return std::make_unique<PoolEvaluator>(op, context);
}

}  // namespace kernmill::worker
